"""Ends a graph with what the predictor does on the host: the threshold, NMS and the limit.

Shape letters: B images, K candidates, C classes. A candidate that is dropped gets a score of 0.
"""

from onnx import ModelProto, parser

from boxsight.card import Card
from boxsight.inference.found import candidate_names

_SAME_BOX = 0.9999  # an IoU

_START = """
  all = Shape <start = 1> (candidate_scores)
  nothing = Mul(candidate_scores, zero)
  enough = Greater(candidate_scores, conf)
  scores0 = Where(enough, candidate_scores, zero)
"""
_AS_ONE_CLASS = """
  grouped{n} = Unsqueeze(scores{n}, axis1)
"""
_BY_CLASS = """
  label_row = Unsqueeze(candidate_labels, axis1)
  score_row = Unsqueeze(scores{n}, axis1)
  of_class = Equal(label_row, classes)
  grouped{n} = Where(of_class, score_row, zero)
"""  # (B, C, K)
_SUPPRESS = """
  iou{n} = Constant <value_floats = [{iou:.9f}]> ()
  kept{n} = NonMaxSuppression(candidate_boxes, grouped{n}, all, iou{n}, conf)
  places{n} = Gather <axis = 1> (kept{n}, image_and_box)
  kept_scores{n} = GatherND(scores{n}, places{n})
  scores{after} = ScatterND(nothing, places{n}, kept_scores{n})
"""
_END = """
  padded = Pad(scores{n}, padding)
  scores, order = TopK(padded, most)
  real = Greater(scores, zero)
  real_order = Where(real, order, first)
  rows = Unsqueeze(real_order, axis2)
  real_row = Unsqueeze(real, axis2)
  chosen_boxes = GatherND <batch_dims = 1> (candidate_boxes, rows)
  boxes = Where(real_row, chosen_boxes, zero)
  chosen_labels = GatherND <batch_dims = 1> (candidate_labels, rows)
  labels = Where(real, chosen_labels, no_label)
  ones = Cast <to = 7> (real)
  count = ReduceSum <keepdims = 0> (ones, axis1)
  last_score = Gather <axis = 1> (scores, last)
  bar = Max(last_score, conf)
  complete = LessOrEqual(candidate_ceiling, bar)
"""
_KEYPOINTS = """
  real_points = Unsqueeze(real_row, axis2)
  chosen_points = GatherND <batch_dims = 1> (candidate_keypoints, rows)
  keypoints = Where(real_points, chosen_points, zero)
"""


def add_nms(model: ModelProto, card: Card, most: int) -> None:
    """The outputs become `most` rows an image, best first, of which `count` are objects."""
    graph, ending = model.graph, parser.parse_graph(_text(card, most))
    old = dict(zip((one.name for one in graph.output), candidate_names(card), strict=True))
    own = {one.name for one in ending.initializer} | {n for e in ending.node for n in e.output}
    new = {name: f"nms.{name}" for name in own - {one.name for one in ending.output}}
    for part, names in (graph, old), (ending, new):
        for node in part.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
    for constant in ending.initializer:
        constant.name = new[constant.name]
    graph.node.extend(ending.node)
    used = {name for node in ending.node for name in node.input}  # ONNX Runtime warns of others
    graph.initializer.extend(one for one in ending.initializer if one.name in used)
    del graph.output[:]
    graph.output.extend(ending.output)


def _text(card: Card, most: int) -> str:
    rule, count = card.nms, len(card.class_names)
    # A box's first appearance is with its best class, and suppresses the others.
    rounds = [(_AS_ONE_CLASS, _SAME_BOX)] if rule.one_class_per_box else []
    if rule.iou is not None:
        rounds.append((_AS_ONE_CLASS if rule.agnostic else _BY_CLASS, rule.iou))
    steps = "".join(
        (grouping + _SUPPRESS).format(n=n, after=n + 1, iou=iou)
        for n, (grouping, iou) in enumerate(rounds)
    )
    rows = f"batch, {most}"
    points = card.keypoints and f", float[{rows}, {len(card.keypoints.names)}, 3] keypoints"
    return f"""
        ending () => (
          float[{rows}, 4] boxes, float[{rows}] scores, int64[{rows}] labels,
          int64[batch] count, bool[batch] complete{points or ""}
        ) <
          float zero = {{0.0}}, float[1] conf = {{{card.conf:.9f}}}, int64[1] most = {{{most}}},
          int64 first = {{0}}, int64 last = {{{most - 1}}}, int64 no_label = {{-1}},
          int64[1] axis1 = {{1}}, int64[1] axis2 = {{2}}, int64[2] image_and_box = {{0, 2}},
          int64[4] padding = {{0, 0, 0, {most}}},
          int64[{count}, 1] classes = {{{", ".join(map(str, range(count)))}}}
        > {{ {_START} {steps} {_END.format(n=len(rounds))} {_KEYPOINTS if points else ""} }}
    """
