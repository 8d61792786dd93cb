"""edgekit selftest"""

import typer

from edgekit_runtime.bundle import check_files

from .replaying import Bundle, Place


def selftest(bundle: Bundle, on: Place = "local") -> None:
    """Check a bundle's files, and that it gives its reference outputs where it runs.

    \b
    Examples:
      edgekit selftest bundle
      edgekit selftest pi-bundle --on ssh://pi@board
      edgekit selftest pi-bundle --on qemu

    Exits with 0 for a pass, 1 for a fail and 3 if the bundle has no reference outputs.
    """
    from edgekit.replay import Replayer
    from edgekit.replay.places import open_place
    from edgekit.replay.selftest import replay_self_test
    from edgekit_runtime.selftest import print_verdict

    with open_place(on) as place:
        replayer = Replayer(bundle, place=place)
        check_files(bundle, replayer.manifest)
        raise typer.Exit(print_verdict(replay_self_test(replayer)))
