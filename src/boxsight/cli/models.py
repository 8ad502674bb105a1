"""`boxsight models`."""

from boxsight.hub.catalog import BLUEPRINTS, CATALOG, DEFAULT_BLUEPRINT, DEFAULT_MODEL


def models() -> None:
    """List the models that load by name."""
    from rich.console import Console
    from rich.table import Column, Table

    figures = (Column(title, justify="right") for title in ("Parameters", "Input", "COCO AP"))
    table = Table("Name", *figures, "Licence", box=None, pad_edge=False)
    for entry in CATALOG.values():
        table.add_row(
            entry.name + " (default)" * (entry.name == DEFAULT_MODEL),
            f"{entry.million_parameters:g} M",
            f"{entry.input_size} px",
            f"{entry.ap:.1f}",
            entry.licence,
        )
    console = Console(highlight=False)
    console.print(table)
    console.print(
        "\nAP is as published, on val2017 at that size. The 1280 px models need --img 1280."
        "\n--model also takes any YOLOv5 .pt, or a DETR, RT-DETR or D-FINE id or folder.\n"
    )
    table = Table(
        "To train", Column("Parameters", justify="right"), "Backbone", box=None, pad_edge=False
    )
    for name, blueprint in BLUEPRINTS.items():
        title = name + " (default)" * (name == DEFAULT_BLUEPRINT)
        table.add_row(title, f"{blueprint.million_parameters:g} M", blueprint.arguments["backbone"])
    console.print(table)
