"""Whisper, llama, the hub and audio."""

from . import audio, llama, llama_models, whisper, whisper_models
from .audio import write_wav
from .whisper_models import model_file

__all__ = ["audio", "llama", "llama_models", "model_file", "whisper", "whisper_models", "write_wav"]
