"""Linear regression with exact inputs."""
