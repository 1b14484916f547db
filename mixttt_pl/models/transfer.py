"""Starts one network from another's weights."""

from torch import nn

from mixttt_pl.models.network import Network
from mixttt_pl.models.state_dicts import fill


def start_from(network: Network, donor: Network) -> None:
    """Copies all but the auxiliary heads, and the last layer too if the classes differ.

    The two share a backbone, but may be cut into encoder and classifier at different depths.
    """
    assert network.architecture is not None and donor.architecture is not None
    layers = list(zip(_main_layers(network), _main_layers(donor), strict=True))
    own_classes, given_classes = ((a.classes, a.output_count) for a in (network.architecture, donor.architecture))
    same_classes = own_classes == given_classes
    for own, given in layers if same_classes else layers[:-1]:
        weights = given.state_dict()
        fill(own, weights, {key: key for key in weights}, "The weights to start from do not fit this image size")


def _main_layers(network: Network) -> list[nn.Module]:
    top = network.classifier
    return [*network.encoder.children(), *(top.children() if isinstance(top, nn.Sequential) else [top])]
