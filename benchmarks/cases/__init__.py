"""What is compared, one module for each job family."""
