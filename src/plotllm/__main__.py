"""`python -m plotllm`, which is also what `torchrun -m plotllm` starts."""

from plotllm.cli import main

main()
