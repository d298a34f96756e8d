"""What a model is told: the one renderer, and its templates. Imports only schemas."""

from .renderer import PromptSettings, Renderer, answer, gist, load_templates, stated

__all__ = ["PromptSettings", "Renderer", "answer", "gist", "load_templates", "stated"]
