"""
### A face training set

Aligns each face that has five landmarks as ArcFace expects it, at the size of the crop. Other photos are turned
upright, resized and cropped. All are shuffled into `face_ranks`: one file of `base64<TAB>class` rows for each rank of
a trainer. The album is a folder of `<id>.json` records with one label for each face, or a folder of pictures with a
subfolder for each person.

To schedule it on your own data: `airflow variables set face_training_set_source /data/album`.
Until then it reads a sample, and its artifacts' names start with `sample.`.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, Param

from feedmill_airflow.operators import AlbumAugmentOperator, Base64ShuffleOperator
from feedmill_airflow.templates import DataSource, count_param

ALBUM = DataSource("face_training_set_source", sample=Path(__file__).parents[1] / "include/samples/album")
# With a list of types, the form would show a box of many lines.
SIZE = [{"type": "string", "pattern": r"^\d+([xX]\d+)?$"}, {"type": "integer", "minimum": 1, "maximum": 16384}]

with DAG(
    "face_training_set",
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5), "execution_timeout": timedelta(hours=6)},
    tags=["feedmill", "images"],
    doc_md=__doc__,
    params={
        "source": ALBUM.param("Album"),
        "resize": Param("128", title="Resize", description="The short side in pixels, or WIDTHxHEIGHT.", anyOf=SIZE),
        "crop": Param(
            "112", title="Centre crop", description="A square's side in pixels, or WIDTHxHEIGHT.", anyOf=SIZE
        ),
        "box_format": Param(
            None,
            enum=[None, "xyxy", "xywh", "xyxy_fraction", "xywh_fraction"],
            type=["null", "string"],
            values_display={
                "null": "Default",
                "xyxy": "Two corners, in pixels",
                "xywh": "A corner and a size, in pixels",
                "xyxy_fraction": "Two corners, in fractions",
                "xywh_fraction": "A corner and a size, in fractions",
            },
            title="Box format",
            description="Needed if records have boxes. Default: the Variable face_training_set_box_format.",
        ),
        "nranks": count_param(4, "Ranks of the trainer", "Each rank gets a file with the same number of rows.", 65536),
    },
):
    pictures = AlbumAugmentOperator(
        task_id="augment_album",
        source=ALBUM.template,
        name=ALBUM.name("face_pictures"),
        resize="{{ params.resize }}",
        crop="{{ params.crop }}",
        align=True,
        image_format="jpeg",
        box_format="{{ params.box_format or var.value.get('face_training_set_box_format', None) }}",
    )
    Base64ShuffleOperator(
        task_id="shuffle_base64", source=pictures.output, name=ALBUM.name("face_ranks"), nranks="{{ params.nranks }}"
    )
