"""Java class bindings. Import on Kivy's thread: no other thread can load the APK's classes."""

from jnius import autoclass

DocumentsContract = autoclass("android.provider.DocumentsContract")
File = autoclass("java.io.File")
FileProvider = autoclass("androidx.core.content.FileProvider")
Intent = autoclass("android.content.Intent")
Looper = autoclass("android.os.Looper")
PythonActivity = autoclass("org.kivy.android.PythonActivity")

# Bundles and exports have no registered MIME type. Android does not rename files of this one.
BINARY_MIME_TYPE = "application/octet-stream"
