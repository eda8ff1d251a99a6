#!/usr/bin/env bash
# Everything that needs a GPU: the tests, the benchmarks, and `big` within 24 GB.
# First: pip install ".[test]" "gsplat>=1.5.3"
set -euo pipefail
cd "$(dirname "$0")/.."

python -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no GPU here.')"
pytest
python benchmarks/rasterizer.py
python benchmarks/steps.py big
python benchmarks/memory.py
