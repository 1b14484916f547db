"""Says what the stages of `align` and `auto` can do with what they were given."""

from mixttt_pl.adaptation.align.filter import SpectrumFilter
from mixttt_pl.adaptation.align.learning import SelfTeacher, learning_pays
from mixttt_pl.adaptation.align.mirror import MirrorAverage
from mixttt_pl.adaptation.align.moments import MomentAlignment
from mixttt_pl.adaptation.align.order import ClassOrder
from mixttt_pl.adaptation.step import Context


def plan(context: Context) -> str | None:
    """One sentence, from the model and the kind of source alone. None for a method without these stages."""
    model, source, kinds = context.model, context.source, {type(stage) for stage in context.state.stages}
    if not kinds & {SpectrumFilter, MomentAlignment}:
        return None
    informed = source.has_images or source.has_summary
    stored = any(norm.stores_statistics for norm in model.norms) and context.state.method.protocol.carries_state
    given = {
        "source images": source.has_images,
        "a summary of the source": source.has_summary,
        "only BatchNorm's stored statistics": stored,
        "nothing of the source": True,
    }
    learns = SelfTeacher in kinds and learning_pays(model) and informed
    mixes = source.has_images and any(isinstance(s, SelfTeacher) and s.mixing for s in context.state.stages)
    parts = {
        "the input filter": SpectrumFilter in kinds and informed,
        "the norm layers' statistics": MomentAlignment in kinds and (stored or (informed and model.norms)),
        "the logits' mean": MomentAlignment in kinds and informed and context.state.method.protocol.carries_state,
        "the mirror image if the source allows": MirrorAverage in kinds and informed,
        "self-training on views mixed with source images": learns and mixes,
        "self-training": learns and not mixes,
        "the order of the stream": ClassOrder in kinds,
    }
    used = ", ".join(part for part, present in parts.items() if present) or "nothing"
    advice = "" if informed else " Source images or a summary would let it do more."
    return f"Given {next(what for what, present in given.items() if present)}, it uses: {used}.{advice}"
