"""edgekit boards"""


def boards() -> None:
    """List the boards that compile knows."""
    from edgekit_targets.board import known_boards, load_board

    host = load_board("host")
    for name, board in known_boards().items():
        print(f"{name:12}{board.description}{'  (host)' if board == host else ''}")
