"""The in-process engine: one decoder for every family, and their vision towers."""
