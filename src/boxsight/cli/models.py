"""`boxsight models`."""

from typing import Any

from boxsight.hub.blueprints import BLUEPRINTS, DEFAULT_BLUEPRINT
from boxsight.hub.catalog import CATALOG, DEFAULT_MODEL
from boxsight.terminal import say


def models(model: str | None = None, /) -> None:
    """List the models that have names, or describe one model.

    Args:
        model: Weights to describe: anything that --model takes.
    """
    if model is None or model.lower() in BLUEPRINTS:
        _list()
    else:
        _describe(model)


def _list() -> None:
    from rich.console import Console
    from rich.table import Column, Table

    def table(first: str, figures: list[str], last: str) -> Table:
        columns = (Column(title, justify="right") for title in figures)
        return Table(Column(first, no_wrap=True), *columns, last, box=None, pad_edge=False)

    published = table("Name", ["Parameters", "GFLOPs", "Input", "COCO AP"], "Licence")
    for entry in CATALOG.values():
        published.add_row(
            entry.name + " (default)" * (entry.name == DEFAULT_MODEL),
            *_cost(entry),
            f"{entry.input_size} px",
            f"{entry.ap:.1f}",
            entry.licence,
        )
    untrained = table("To train", ["Parameters", "GFLOPs"], "Backbone")
    for name, blueprint in BLUEPRINTS.items():
        title = name + " (default)" * (name == DEFAULT_BLUEPRINT)
        untrained.add_row(title, *_cost(blueprint), blueprint.arguments.get("backbone", "its own"))
    console = Console(highlight=False)
    console.print(published)
    console.print(
        "\nAP is as published, on val2017 at that size. The 1280 px models need --img 1280."
        "\n--model also takes any YOLOv5 .pt, or a DETR, RT-DETR or D-FINE id or folder.\n"
    )
    console.print(untrained)
    console.print("\nGFLOPs are for a square image: of the input's size, or 640 px to train.")


def _describe(model: str) -> None:
    from boxsight.geometry.placement import place
    from boxsight.hub.locate import is_graph
    from boxsight.loading import load, load_torch
    from boxsight.training.options import family_settings
    from boxsight.wording import some_of

    detector, card = (None, load(model).card) if is_graph(model) else load_torch(model)
    height, width = place(1, 1, card.resize).canvas
    facts = {"family": card.family, "classes": some_of(card.class_names)}
    facts |= {"keypoints": some_of(card.keypoints.names)} if card.keypoints else {}
    facts |= {name.replace("_", "-"): value for name, value in family_settings(card).items()}
    facts |= {"input": f"{width}x{height} for a square image", "licence": card.licence}
    if detector is None:
        facts["parameters"] = "give the .safetensors beside it, to have them and its FLOPs counted"
    else:
        from boxsight.detectors.cost import measure

        facts["parameters"], facts["GFLOPs"] = _cost(measure(detector, height, width))
    for name, value in facts.items():
        say(f"{name:12}{value}")


def _cost(model: Any) -> tuple[str, str]:
    return f"{model.million_parameters:.3g} M", f"{model.gflops:.3g}"
