import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.album.support import encoded
from tests.loading.support import album_folder, gradient, picture_file, picture_ranks, real_rows


@pytest.fixture
def ranks(store, write):
    return picture_ranks(store, write, [picture_file(gradient(number)) for number in range(30)], nranks=4)


def images_by_label(*loaders):
    batches = [batch for loader in loaders for batch in loader]
    return {label: image for batch in batches for label, image in zip(batch["label"], batch["image"], strict=True)}


def test_ranks_give_each_picture_once_with_its_label(ranks):
    loader = feedmill.Loader(ranks, 8)
    batches = list(loader)
    assert sorted(np.concatenate([batch["label"] for batch in batches])) == list(range(30))
    assert all(np.array_equal(image, gradient(label)) for label, image in images_by_label(loader).items())
    assert (batches[0]["label"].dtype, loader.classes, loader.cardinalities) == (np.int64, None, {"label": 30})


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_pictures_are_turned_upright_and_resized_as_pillow_does(store, write, format):
    photo = Image.fromarray(gradient(0, 300, 200))
    files = [encoded(photo, format, orientation) for orientation in range(1, 9)] + [picture_file(gradient(0), format)]
    found = images_by_label(feedmill.Loader(picture_ranks(store, write, files), 4, resize="30x20"))
    for label, file in enumerate(files):
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).resize((30, 20), Image.Resampling.BILINEAR)
        assert np.abs(np.int64(found[label]) - np.int64(expected)).max() <= 4


@pytest.mark.parametrize(
    "settings",
    [
        {"resize": 32, "crop": 24},
        {"resize": "50x20", "letterbox": True, "resample": "bicubic"},
        {"resize": 33, "crop": 20, "rounding": "torchvision", "mean": [0.5, 0.4, 0.3], "std": 0.25, "layout": "chw"},
    ],
)
def test_pixels_equal_those_of_an_album_with_the_same_settings(store, write, settings):
    file = picture_file(np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8), "JPEG")
    (batch,) = feedmill.Loader(picture_ranks(store, write, [file]), 1, **settings)
    assert np.array_equal(
        batch["image"][0], feedmill.Album(write("a/1.jpg", file).parent).read("1.jpg", **settings)["image"]
    )


def test_augmentation_is_new_in_each_epoch_and_the_same_for_any_ranks_and_threads(ranks):
    settings = {"crop": 32, "augment": True}
    alone = feedmill.Loader(ranks, 12, threads=1, **settings)
    three = [feedmill.Loader(ranks, 4, rank=rank, world_size=3, threads=3, **settings) for rank in range(3)]
    epochs = []
    for _ in range(2):
        epochs.append(images_by_label(alone))
        shared = images_by_label(*three)
        assert all(np.array_equal(shared[label], epochs[-1][label]) for label in range(30))
    assert not any(np.array_equal(epochs[0][label], epochs[1][label]) for label in range(30))
    assert len({image[..., :2].tobytes() for image in epochs[0].values()}) == 30


def test_a_flip_alone_mirrors_about_half(ranks):
    loader = feedmill.Loader(ranks, 30, augment=True, min_area=1, rotation=0, colour_jitter=0, crop="48x40")
    found = [item for _ in range(4) for item in images_by_label(loader).items()]
    mirrored = [np.array_equal(image, gradient(label)[:, ::-1]) for label, image in found]
    assert all(
        flipped or np.array_equal(image, gradient(label))
        for flipped, (label, image) in zip(mirrored, found, strict=True)
    )
    assert 40 < sum(mirrored) < 80


def test_a_transform_gets_each_row_and_its_own_random_numbers(ranks):
    def transform(row):
        return {**row, "image": row["image"][:10, :20], "noise": row["rng"].random(2), "name": f"n{row['label']}"}

    loaders = [feedmill.Loader(ranks, 30, transform=transform, threads=n, std=255, layout="chw") for n in (1, 2)]
    (first,), (second,), (later,) = *loaders, loaders[0]
    expected = np.stack([gradient(label)[:10, :20].transpose(2, 0, 1) / 255 for label in first["label"]])
    assert np.allclose(first["image"], expected)
    assert first["name"] == [f"n{label}" for label in first["label"]]
    assert np.array_equal(first["noise"], second["noise"])
    assert len({*first["noise"].ravel(), *later["noise"].ravel()}) == 120


def test_a_transform_may_return_any_array(ranks):
    batch = next(iter(feedmill.Loader(ranks, 5, transform=lambda row: row | {"image": row["image"].mean(axis=2)})))
    assert (batch["image"].shape, batch["image"].dtype) == ((5, 40, 48), np.float64)


def test_a_transform_of_the_picture_alone_is_explained(ranks):
    with pytest.raises(SettingsError, match="must return the row"):
        list(feedmill.Loader(ranks, 5, transform=lambda row: row["image"]))
    with pytest.raises(TypeError) as error:
        list(feedmill.Loader(ranks, 5, transform=lambda image: image / 255))
    assert "as a dict with label, image and rng" in error.value.__notes__[0]


def test_pictures_of_several_sizes_need_a_crop(store, write):
    ranks = picture_ranks(store, write, [picture_file(gradient(0, width)) for width in (30, 31)])
    with pytest.raises(SettingsError, match="Set crop"):
        list(feedmill.Loader(ranks, 2))


def test_a_broken_picture_is_named_or_replaced_by_padding(store, write):
    files = [picture_file(gradient(number)) for number in range(10)]
    files[3] = picture_file(gradient(3), "JPEG")[:-20]
    files[7] = b"no picture"
    ranks = picture_ranks(store, write, files)
    with pytest.raises(DataError, match=r"row \d+ of base64_rank_0: the picture .*\n.*max_bad_rows=2"):
        list(feedmill.Loader(ranks, 5, max_bad_rows=1))
    loader = feedmill.Loader(ranks, 5, max_bad_rows=2)
    for _ in range(2):
        batches = list(loader)
        assert sorted(label for batch in batches for label in batch["label"][~batch["padding"]]) == [
            0,
            1,
            2,
            4,
            5,
            6,
            8,
            9,
        ]
        assert all(np.array_equal(batch["image"][:, 9, 9, 2], batch["label"]) for batch in batches)
    assert loader.bad_rows == set(range(10)) - {row for batch in batches for row in real_rows(batch)}


def test_ranks_of_an_album_have_the_names_of_both_splits_classes(store, write):
    folder = album_folder(write, [(gradient(number * 20), {"label": f"person {number}"}) for number in range(12)])
    album = feedmill.augment_album(
        folder, image_format="png", flip=False, rotation=0, min_area=1, colour_jitter=0, store=store
    )
    ranks = feedmill.shuffle_base64(album, store=store, holdout=0.3, holdout_by="label")
    training, holdout = (feedmill.Loader(ranks, 12, split=split, augment=True) for split in ("train", "holdout"))
    for loader, names in ((training, training.classes), (holdout, holdout.holdout_classes)):
        for label, image in images_by_label(loader).items():
            # The album's own settings leave nothing to augment.
            assert np.array_equal(image, gradient(20 * int(names[label].split()[1])))
    assert training.cardinalities == {"label": training.row_count}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"crop": "big"}, "a size is"),
        ({"flip": True}, "flip needs augment=True"),
        ({"augment": print}, "Give a function as transform"),
        ({"num_workers": 2}, "no setting num_workers"),
    ],
)
def test_wrong_settings_are_refused_at_once(ranks, settings, cause):
    with pytest.raises(SettingsError, match=cause):
        feedmill.Loader(ranks, 4, **settings)
