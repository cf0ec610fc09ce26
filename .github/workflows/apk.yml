name: APK

on:
  workflow_dispatch:
    inputs:
      programme:
        description: The programme's settings in this repository. Blank makes a trial build.
        type: string
  pull_request:
    paths: [android/**, setup.py, .github/workflows/apk.yml]

permissions:
  contents: read

jobs:
  apk:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    env:
      PROGRAMME: ${{ inputs.programme || 'build/trial/programme.toml' }}
      P4A_RELEASE_KEYALIAS: pocketcare
      # Buildozer downloads the SDK and the NDK that android/buildozer.spec names.
      APP_ANDROID_ACCEPT_SDK_LICENSE: "True"
      PYTHONFORANDROID_PREREQUISITES_INSTALL_INTERACTIVE: "0"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - name: Install what the recipes need
        run: |
          sudo apt-get update
          sudo apt-get install -y autoconf automake autopoint cmake gettext libffi-dev \
            libltdl-dev libssl-dev libtool pkg-config unzip zip zlib1g-dev

      - name: Make a trial programme, with keys that nobody keeps
        if: ${{ !inputs.programme }}
        run: |
          mkdir -p build/trial
          echo "pocketcare-signing-public:$(openssl rand -hex 32)" > build/trial/nobody.pub
          printf 'trusted_keys = ["nobody.pub"]\nkeep_answers = false\n' > "$PROGRAMME"
          keytool -genkeypair -keystore "$RUNNER_TEMP/apk.keystore" -alias pocketcare \
            -keyalg RSA -keysize 3072 -dname CN=trial -storepass trial-build

      - name: Fetch the programme's keystore
        if: ${{ inputs.programme }}
        env:
          KEYSTORE: ${{ secrets.APK_KEYSTORE_BASE64 }}
        run: echo "${KEYSTORE:?Set the secrets that docs/android.md names}" | base64 -d > "$RUNNER_TEMP/apk.keystore"

      - name: Build
        env:
          PASSWORD: ${{ inputs.programme && secrets.APK_KEYSTORE_PASSWORD || 'trial-build' }}
        run: |
          export P4A_RELEASE_KEYSTORE="$RUNNER_TEMP/apk.keystore"
          export P4A_RELEASE_KEYSTORE_PASSWD="$PASSWORD" P4A_RELEASE_KEYALIAS_PASSWD="$PASSWORD"
          make apk PROGRAMME="$PROGRAMME"

      - name: Check that it is signed, offline and not debuggable
        run: |
          tools=$(printf '%s\n' "$ANDROID_HOME"/build-tools/* | sort -V | tail -1)
          "$tools/apksigner" verify build/android/bin/*-release.apk
          "$tools/aapt2" dump badging build/android/bin/*-release.apk > badging.txt
          if grep -E 'application-debuggable|android.permission.INTERNET' badging.txt; then exit 1; fi

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.programme && 'apk' || 'trial-apk' }}
          path: build/android/bin/*-release.apk
          if-no-files-found: error
          retention-days: 7
