"""The whole of an integration, bar the conversion of messages, for a framework whose agents are chat loops."""
