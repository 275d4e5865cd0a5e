"""What the package asks of the machine: backends, devices, files and the terminal."""
