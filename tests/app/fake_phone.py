"""Fake Android APIs and a fake pyjnius module.

Classes and methods with Java names follow Android's documented signatures and, like pyjnius, reject
arguments of other types. Methods in snake_case let tests simulate user and system events.
"""

import functools
import inspect
import os
import types
from pathlib import Path

FINE_PERMISSION, COARSE_PERMISSION = (
    f"android.permission.ACCESS_{kind}_LOCATION" for kind in ("FINE", "COARSE")
)
JAVA_CLASSES = {}


class JavaException(Exception):
    pass


class PythonJavaClass:
    def invoke(self, name, signature, *arguments):
        """Call the method that matches `name` and `signature`, with no default-method fallback."""
        for method in vars(type(self)).values():
            if getattr(method, "java", None) == (name, signature):
                return method(self, *arguments)
        raise NotImplementedError(f"{name}{signature}")


def java_method(signature, name=None):
    def annotate_method(method):
        method.java = (name or method.__name__, signature)
        return method

    return annotate_method


class Cast:
    def __init__(self, name, value):
        self.name = name
        self.value = value


def register_java_class(name):
    def add_type_checks(method):
        signature = inspect.signature(method)

        @functools.wraps(method)
        def call_with_type_checks(*arguments):
            for parameter, value in signature.bind(*arguments).arguments.items():
                expected_type = method.__annotations__.get(parameter, object) or types.NoneType
                assert isinstance(value, expected_type), (
                    f"{method.__name__}: {parameter} is {value!r}"
                )
            return method(*arguments)

        return call_with_type_checks

    def register_class(cls):
        for key, member in list(vars(cls).items()):
            if isinstance(member, staticmethod):
                setattr(cls, key, staticmethod(add_type_checks(member.__func__)))
            elif inspect.isfunction(member) and "_" not in key:
                setattr(cls, key, add_type_checks(member))
        JAVA_CLASSES[name] = cls
        return cls

    return register_class


@register_java_class("android.net.Uri")
class Uri:
    def __init__(self, kind, path):
        self.kind = kind
        self.path = Path(path)


@register_java_class("java.io.File")
class File:
    def __init__(self, path):
        self.path = Path(path)

    def getAbsolutePath(self):
        return str(self.path)


@register_java_class("android.content.Intent")
class Intent:
    ACTION_OPEN_DOCUMENT = "android.intent.action.OPEN_DOCUMENT"
    ACTION_OPEN_DOCUMENT_TREE = "android.intent.action.OPEN_DOCUMENT_TREE"
    ACTION_SEND = "android.intent.action.SEND"
    CATEGORY_OPENABLE = "android.intent.category.OPENABLE"
    EXTRA_STREAM = "android.intent.extra.STREAM"
    FLAG_GRANT_READ_URI_PERMISSION = 1

    def __init__(self, action=None, data=None):
        self.action = action
        self.data = data
        self.type = None
        self.categories = []
        self.extras = {}
        self.flags = 0

    def addCategory(self, category: str):
        self.categories.append(category)

    def addFlags(self, flags: int):
        self.flags |= flags

    def setType(self, mime_type: str):
        self.type = mime_type

    def putExtra(self, name: str, value: Cast):
        assert value.name == "android.os.Parcelable"
        self.extras[name] = value.value

    def getData(self):
        return self.data

    @staticmethod
    def createChooser(target, title: None):
        chooser = Intent("android.intent.action.CHOOSER")
        chooser.extras["android.intent.extra.INTENT"] = target
        return chooser


@register_java_class("android.database.Cursor")
class Cursor:
    def __init__(self, columns, rows):
        self.columns = columns
        self.rows = rows
        self.row_index = -1
        self.is_closed = False

    def getColumnIndexOrThrow(self, column: str):
        return self.columns.index(column)

    def moveToNext(self):
        self.row_index += 1
        return self.row_index < len(self.rows)

    def getString(self, index: int):
        return self.rows[self.row_index][self.columns[index]]

    def close(self):
        self.is_closed = True


@register_java_class("android.os.ParcelFileDescriptor")
class ParcelFileDescriptor:
    def __init__(self, descriptor):
        self.descriptor = descriptor

    def detachFd(self):
        return self.descriptor


@register_java_class("android.content.ContentResolver")
class ContentResolver:
    def __init__(self):
        self.cursors = []
        self.display_names = {}
        self.discards_writes = False

    def query(self, uri: Uri, columns: list, selection: None, arguments: None, order: None):
        if uri.kind == "tree":
            raise JavaException("java.lang.UnsupportedOperationException: Unsupported Uri")
        if not uri.path.exists():
            return None
        paths = sorted(uri.path.iterdir(), reverse=True) if uri.kind == "children" else [uri.path]
        self.cursors.append(Cursor(sorted(columns), [self.build_row(path) for path in paths]))
        return self.cursors[-1]

    def build_row(self, path):
        return {
            "document_id": str(path),
            "_display_name": self.display_names.get(path.name, path.name),
            "mime_type": "vnd.android.document/directory" if path.is_dir() else "text/plain",
        }

    def openFileDescriptor(self, uri: Uri, mode: str):
        if uri.kind != "document" or not uri.path.is_file():
            raise JavaException("java.io.FileNotFoundException")
        path = os.devnull if mode == "w" and self.discards_writes else uri.path
        return ParcelFileDescriptor(os.open(path, {"r": os.O_RDONLY, "w": os.O_WRONLY}[mode]))


@register_java_class("android.provider.DocumentsContract")
class DocumentsContract:
    @staticmethod
    def getTreeDocumentId(tree: Uri):
        assert tree.kind == "tree"
        return str(tree.path)

    @staticmethod
    def buildDocumentUriUsingTree(tree: Uri, document: str):
        assert tree.kind == "tree"
        return Uri("document", document)

    @staticmethod
    def buildChildDocumentsUriUsingTree(tree: Uri, parent: str):
        assert tree.kind == "tree"
        return Uri("children", parent)

    @staticmethod
    def createDocument(resolver: ContentResolver, parent: Uri, mime_type: str, name: str):
        if parent.kind != "document" or not parent.path.is_dir():
            raise JavaException("java.io.FileNotFoundException")
        path = parent.path / name
        if path.exists():
            path = path.with_name(f"{name} (1)")
        path.touch(exist_ok=False)
        return Uri("document", path)

    @staticmethod
    def deleteDocument(resolver: ContentResolver, uri: Uri):
        uri.path.unlink()
        return True


@register_java_class("android.os.Looper")
class Looper:
    @staticmethod
    def getMainLooper():
        return Looper()


@register_java_class("android.location.Location")
class Location:
    def __init__(self, latitude, longitude, accuracy_meters):
        self.latitude = latitude
        self.longitude = longitude
        self.accuracy_meters = accuracy_meters

    def getLatitude(self):
        return self.latitude

    def getLongitude(self):
        return self.longitude

    def hasAccuracy(self):
        return self.accuracy_meters is not None

    def getAccuracy(self):
        return self.accuracy_meters or 0.0


@register_java_class("java.util.List")
class List:
    def __init__(self, *items):
        self.items = items

    def size(self):
        return len(self.items)

    def get(self, index: int):
        assert index >= 0
        return self.items[index]


@register_java_class("android.location.LocationManager")
class LocationManager:
    def __init__(self, granted_permissions):
        self.granted_permissions = granted_permissions
        self.is_enabled = True
        self.listeners = set()

    def isProviderEnabled(self, provider: str):
        return provider == "gps" and self.is_enabled

    def requestLocationUpdates(
        self,
        provider: str,
        min_time_ms: int,
        min_distance_meters: float,
        listener: PythonJavaClass,
        looper: Looper,
    ):
        assert FINE_PERMISSION in self.granted_permissions
        assert list(listener.__javainterfaces__) == ["android/location/LocationListener"]
        self.listeners.add(listener)

    def removeUpdates(self, listener: PythonJavaClass):
        self.listeners.discard(listener)

    def notify_listeners(self, name, signature, *arguments):
        for listener in list(self.listeners):
            listener.invoke(name, signature, *arguments)

    def emit_location(self, location, android_version=12):
        if android_version >= 12:
            self.notify_listeners("onLocationChanged", "(Ljava/util/List;)V", List(location))
        else:
            self.notify_listeners("onLocationChanged", "(Landroid/location/Location;)V", location)


@register_java_class("android.content.pm.PackageManager")
class PackageManager:
    def __init__(self):
        self.features = {"android.hardware.location.gps"}

    def hasSystemFeature(self, name: str):
        return name in self.features


@register_java_class("android.app.Activity")
class Activity:
    def __init__(self, cache_directory):
        self.cache_directory = cache_directory
        self.granted_permissions = set()
        self.has_intent_handlers = True
        self.resolver = ContentResolver()
        self.package_manager = PackageManager()
        self.gps = LocationManager(self.granted_permissions)
        self.started_activities = []
        self.result_listeners = []
        self.permission_requests = []

    def getCacheDir(self):
        return File(self.cache_directory)

    def getContentResolver(self):
        return self.resolver

    def getPackageManager(self):
        return self.package_manager

    def getPackageName(self):
        return "org.pocketcare.pocketcare"

    def getSystemService(self, name: str):
        return {"location": self.gps}[name]

    def startActivityForResult(self, intent: Intent, request_code: int):
        if not self.has_intent_handlers:
            raise JavaException("android.content.ActivityNotFoundException")
        self.started_activities.append((intent, request_code))

    def close_picker(self, uri=None):
        _intent, request_code = self.started_activities.pop()
        for listener in self.result_listeners:
            listener(request_code, *((-1, Intent(data=uri)) if uri else (0, None)))

    def grant_permissions(self, *permissions):
        requested_permissions, callback = self.permission_requests.pop()
        # Android 12 ignores a request for the fine permission alone.
        self.granted_permissions.update(
            set(permissions) & set(requested_permissions)
            if COARSE_PERMISSION in requested_permissions
            else ()
        )
        callback(
            requested_permissions,
            [name in self.granted_permissions for name in requested_permissions],
        )


@register_java_class("androidx.core.content.FileProvider")
class FileProvider:
    @staticmethod
    def getUriForFile(context: Activity, authority: str, file: File):
        is_declared = authority == f"{context.getPackageName()}.outbox"
        if not is_declared or not file.path.is_relative_to(context.cache_directory / "outbox"):
            raise JavaException("java.lang.IllegalArgumentException")
        return Uri("shared", file.path)


class PythonActivity:
    mActivity = None


def create_fake_modules():
    """Return fakes for `sys.modules`, which delegate to the current `PythonActivity.mActivity`."""
    classes = JAVA_CLASSES | {"org.kivy.android.PythonActivity": PythonActivity}
    members_by_module = {
        "jnius": {
            "autoclass": classes.__getitem__,
            "cast": Cast,
            "java_method": java_method,
            "JavaException": JavaException,
            "PythonJavaClass": PythonJavaClass,
        },
        "android.activity": {
            "bind": lambda on_activity_result: PythonActivity.mActivity.result_listeners.append(
                on_activity_result
            )
        },
        "android.permissions": {
            "check_permission": lambda name: name in PythonActivity.mActivity.granted_permissions,
            "request_permissions": lambda *request: (
                PythonActivity.mActivity.permission_requests.append(request)
            ),
        },
    }
    return {name: types.SimpleNamespace(**members) for name, members in members_by_module.items()}
