// Why a simulated lane has stopped running. `NativeLink` has the same numbers.
#pragma once

enum class State : int { IDLE, RUNNING, AT_SYNC };
