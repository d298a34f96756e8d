"""What a model is told: the one renderer, and its templates. Imports only schemas."""

from .renderer import PromptSettings, Renderer, load_templates

__all__ = ["PromptSettings", "Renderer", "load_templates"]
