"""python-for-android hook that adds the manifest entries that buildozer cannot configure."""

from pathlib import Path
from xml.etree import ElementTree

ANDROID_NAMESPACE = "http://schemas.android.com/apk/res/android"


def before_apk_assemble(_toolchain: object) -> None:
    """Patch AndroidManifest.xml in the Gradle project each time it is regenerated."""
    path = Path("src/main/AndroidManifest.xml")
    ElementTree.register_namespace("android", ANDROID_NAMESPACE)
    manifest = ElementTree.parse(path)
    (application,) = manifest.findall("application")
    application.attrib |= _qualify_attributes(dataExtractionRules="@xml/no_transfer")
    provider = _qualify_attributes(
        name="androidx.core.content.FileProvider",
        authorities="${applicationId}.outbox",
        exported="false",
        grantUriPermissions="true",
    )
    paths = _qualify_attributes(
        name="android.support.FILE_PROVIDER_PATHS", resource="@xml/shared_files"
    )
    ElementTree.SubElement(
        ElementTree.SubElement(application, "provider", provider), "meta-data", paths
    )
    manifest.write(path, encoding="utf-8", xml_declaration=True)


def _qualify_attributes(**attributes: str) -> dict[str, str]:
    return {f"{{{ANDROID_NAMESPACE}}}{name}": value for name, value in attributes.items()}
