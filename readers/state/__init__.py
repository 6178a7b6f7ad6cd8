"""Saved states: what they hold, which runs may load them, and how a changed Mix carries on."""
