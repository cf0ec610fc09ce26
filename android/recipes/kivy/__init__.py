"""python-for-android recipe for Kivy that omits requests and its other network libraries."""

from pathlib import Path

from pythonforandroid.recipes import kivy as original


class OfflineKivyRecipe(original.KivyRecipe):
    python_depends = ()

    def get_recipe_dir(self) -> str:
        """Return the upstream recipe's directory, which contains the patches."""
        return str(Path(original.__file__).parent)


recipe = OfflineKivyRecipe()
