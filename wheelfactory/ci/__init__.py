"""What a CI system needs: a job matrix, a summary of each run, and badges."""
