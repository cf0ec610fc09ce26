# `make android` copies this to build/android, beside the app that it gathers. See docs/android.md.
[app]
title = PocketCare
package.name = pocketcare
package.domain = org.pocketcare
version.filename = version.txt
version.regex = (\S+)

# Everything in this folder is packed.
source.dir = app
orientation = portrait
fullscreen = 0

# recipes/pocketcare compiles the SDK.
# Only what has a recipe belongs here. The pip stage of this python-for-android fails on Android
# wheels and on a second architecture, and is skipped if it has nothing to install. So pure Python
# comes from libraries.txt, recipes/kivy asks for none, and six is taken off the other recipes.
requirements = python3,kivy,numpy,sqlite3,pynacl,pocketcare
p4a.extra_args = --blacklist-requirements=six
p4a.local_recipes = recipes
# Release 2026.05.09, with the NDK that it recommends.
p4a.branch = master
p4a.commit = 58d21141f17c889bf8585f5665921d72028f8831
android.ndk = 28c
# Buildozer asks you. The workflow answers through APP_ANDROID_ACCEPT_SDK_LICENSE.
android.accept_sdk_license = False

android.archs = arm64-v8a,armeabi-v7a
# From 35, Android draws its bars over the app. From 36, it sends no Back key.
android.api = 34
# The numpy recipe needs API 24.
android.minapi = 24
android.ndk_api = 24
android.release_artifact = apk

# Without INTERNET, Android itself keeps the app offline. Pickers need no permission.
android.permissions = android.permission.ACCESS_FINE_LOCATION,android.permission.ACCESS_COARSE_LOCATION
android.allow_backup = False

# For the share sheet's FileProvider. Later versions bring Kotlin's libraries with them.
android.gradle_dependencies = androidx.core:core:1.6.0
android.enable_androidx = True
android.add_resources = res
p4a.hook = manifest_hook.py

[buildozer]
log_level = 2
