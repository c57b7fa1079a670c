"""The checks of `phonerack doctor`: this computer, its phones and its servers, each with advice on a fix."""
