"""The model that `train --from` goes on from, and what it hands down besides its weights."""

from phevec.errors import InputError, SettingsError
from phevec.modeling.methods import METHODS, method_named
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import LoadedModel
from phevec.modeling.settings import ModelingSettings
from phevec.warehouse.manifest import Build


def require_adaptable(parent: LoadedModel, method: str, site: ModelingSettings, build: Build) -> None:
    name, model = parent.model_id, parent.model
    if method_named(model.method).adapt is None:
        able = " or ".join(one for one in METHODS if method_named(one).adapt)
        raise SettingsError(
            f"Training cannot go on from {name}, since only a {able} model can learn new codes. "
            f"Leave out --from to train {model.method} from nothing."
        )
    if method != model.method:
        raise SettingsError(f"{name} is no {method} model. Leave out the method, or name another model with --from.")
    if (kind := model.vocabulary.kind) != method_named(method).reads(site.tokens):
        tokens = "codes" if kind == "lineage" else kind
        raise SettingsError(f"{name} reads {tokens}, and this site's tokens are {site.tokens}. Set tokens={tokens}.")
    if not (model.is_foreign or model.build.split.holds_out(build.split, validation=True)):
        raise InputError(
            f"{name} was fitted on people who are now test or validation people, and a model that goes on from it "
            "would have seen them too. Put the [split] settings back and build, or leave out --from."
        )


def seen_with(parent: Model, build: Build) -> Build:
    """The build as a model that goes on from `parent` records it: it has also seen the parent's years and data."""
    update: dict[str, object] = {"synthetic": build.synthetic or parent.build.synthetic}
    if (day := parent.build.last_day) > build.last_day:
        update |= {"last_month": day, "as_of": build.as_of and day}
    return build.model_copy(update=update)
