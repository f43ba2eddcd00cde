"""What a build is shown in place of this machine's CPU and GPU."""
