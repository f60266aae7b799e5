"""What the system tests stand on: real daemons, a plain RPC client, and the leak check."""
