"""All that knows LINSTOR: its checks, fixtures and set-up. It imports only the public API."""
