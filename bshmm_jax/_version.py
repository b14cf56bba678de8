"""The package's version, which a checkout that is not installed knows too."""

VERSION = "0.2.0"
