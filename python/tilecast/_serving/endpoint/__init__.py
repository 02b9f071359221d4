"""An OpenAI-compatible endpoint in front of a simulated chip. It needs the extra `serve`."""
