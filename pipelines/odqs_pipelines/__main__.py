from odqs_pipelines.cli import main

main()
