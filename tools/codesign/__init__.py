"""Where clocks and energy go, and what other hardware would do."""
