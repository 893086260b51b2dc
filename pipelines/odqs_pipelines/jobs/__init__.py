"""The jobs: one module or folder a command. They return their results and print none."""
