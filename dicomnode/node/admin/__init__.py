"""What an administrator can see and ask for."""
