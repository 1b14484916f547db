"""Starts one network from another's weights."""

from torch import nn

from mixttt_pl.models.network import Network
from mixttt_pl.models.weights.state_dicts import fill


def start_from(network: Network, donor: Network) -> bool:
    """Copies all but the auxiliary heads, and the last layer only if the classes are the same. Tells if they are.

    The two share a backbone, but may be cut into encoder and classifier at different depths.
    """
    assert network.architecture is not None and donor.architecture is not None
    layers = list(zip(_main_layers(network), _main_layers(donor), strict=True))
    own_classes, given_classes = network.architecture.classes or [], donor.architecture.classes or []
    same_outputs = network.architecture.output_count == donor.architecture.output_count
    same_classes = same_outputs and sorted(own_classes) == sorted(given_classes)
    for own, given in layers if same_classes else layers[:-1]:
        weights = given.state_dict()
        fill(own, weights, {key: key for key in weights}, "The weights to start from do not fit this image size")
    if same_classes:
        rows = [given_classes.index(name) for name in own_classes]
        for value in layers[-1][0].state_dict().values():
            value.copy_(value[rows])
    return same_classes


def _main_layers(network: Network) -> list[nn.Module]:
    top = network.classifier
    return [*network.encoder.children(), *(top.children() if isinstance(top, nn.Sequential) else [top])]
