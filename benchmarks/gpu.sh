#!/usr/bin/env bash
# The GPU tests, then boxsight against YOLOv5 on the first GPU. Run it from the environment of the tests.
set -euo pipefail
[ $# = 6 ] || { echo "usage: $0 YOLOV5_CHECKOUT ITS_PYTHON WEIGHTS IMAGES INSTANCES_JSON YOLO_DATASET"; exit 2; }
here=$(dirname "$0")
python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
python -m pytest -m gpu "$here/../tests"
python "$here/gpu.py" --yolov5 "$1" --python "$2" --weights "$3" --images "$4" --annotations "$5" --data "$6"
