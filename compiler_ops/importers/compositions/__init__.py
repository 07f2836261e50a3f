"""What several formats mean alike, from our operators. Each function takes the `Net` first."""
