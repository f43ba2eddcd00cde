"""The flags that name keys. Each has a key of the same name in wheelfactory.toml."""

import argparse


def add_sign_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--sign", metavar="KEY", help="sign what is published: a PEM file or a KMS key"
    )


def add_trust_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        metavar="PUBLIC_KEY",
        help="take only wheels that this key signed; repeat it for several keys",
    )
