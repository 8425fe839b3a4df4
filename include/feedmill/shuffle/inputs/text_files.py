"""Which text files a shuffle reads, and what it knows of each before opening it."""

from dataclasses import dataclass, replace

from feedmill.errors import SettingsError
from feedmill.runtime.training_set.holdout import holdout_part_names
from feedmill.shuffle.inputs.file_lists import apply_file_lists, files_named_by_lists
from feedmill.shuffle.inputs.lineage import keeps_splits, text_details
from feedmill.shuffle.settings import ShuffleSettings
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs
from feedmill.sources.origins import Origin

#: For each origin, the files to read there, as indices into all files of the source and of its file lists.
#: An artifact that describes its own files has none.
FileChoices = list[list[int]]


@dataclass(frozen=True)
class TextFile:
    file: InputFile
    #: As the setting of that name.
    layout: str
    #: Whether all its rows stay in the holdout, where an earlier job put them.
    held_out: bool = False


def choose_files(settings: ShuffleSettings, inputs: Inputs) -> FileChoices:
    """Read the source's file lists, and add the files that they name to the inputs. Call it in the job's ``plan``."""
    chosen = []
    for origin in inputs["source"].origins:
        is_described = bool(text_details(origin))
        chosen.append([] if is_described else apply_file_lists(origin, settings.file_list, inputs))
    index_of = {file: index for index, file in enumerate(_candidates(inputs))}
    return [[index_of[file] for file in files] for files in chosen]


def text_files(choices: FileChoices, settings: ShuffleSettings, inputs: Inputs) -> list[TextFile]:
    """Return the files to read, in order."""
    origins = inputs["source"].origins
    candidates = _candidates(inputs)
    keep_splits = keeps_splits(origins, settings)
    files = []
    for origin, indices in zip(origins, choices, strict=True):
        if text_details(origin):
            files += _artifact_files(origin, settings, inputs, keep_splits)
        else:
            files += [TextFile(candidates[index], settings.layout) for index in indices]

    are_whole_lines = [text.layout == "lines" for text in files]
    if any(are_whole_lines) and not all(are_whole_lines):
        raise SettingsError('Only some of the sources are whole lines. To take them all that way, set layout="lines".')
    return list(dict.fromkeys(files))  # Two lists can name one file, which is read once.


def _candidates(inputs: Inputs) -> list[InputFile]:
    return [*inputs["source"].files, *files_named_by_lists(inputs)]


def _artifact_files(origin: Origin, settings: ShuffleSettings, inputs: Inputs, keep_splits: bool) -> list[TextFile]:
    """Return the files of a MultiSlot artifact or an earlier shuffle: its holdout too, but not its padding."""
    assert origin.artifact is not None
    details = text_details(origin)
    layout = "lines" if settings.layout == "lines" else details.get("layout", "lines")
    padding_bytes = details.get("padding", {})

    files = []
    for file in origin.files:
        # Padding is a file's last row, so reading stops short of it.
        size = file.size - padding_bytes.get(file.name, 0)
        if size > 0:
            files.append(TextFile(replace(file, size=size), layout))
    if details.get("holdout"):
        for name in holdout_part_names(origin.artifact):
            holdout_file = inputs.file_of(origin.artifact, name)
            files.append(TextFile(holdout_file, layout, held_out=keep_splits))
    return files
