# Pushing the tag vVERSION publishes the tarball, the Debian package and the
# image, for each processor. docs/install.md lists the variables and the secret
# that the repository must have.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  IMAGE: ${{ vars.IMAGE_REGISTRY }}/${{ vars.IMAGE_REPOSITORY }}
  REGISTRY: ${{ vars.IMAGE_REGISTRY }}
  REGISTRY_USER: ${{ vars.IMAGE_REGISTRY_USER }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - name: Check the settings
        run: |
          # Without a registry, docker would choose one by itself.
          : "${REGISTRY:?set the variable IMAGE_REGISTRY}"
          : "${REGISTRY_USER:?set the variable IMAGE_REGISTRY_USER}"
          repository=${IMAGE#"$REGISTRY/"}
          : "${repository:?set the variable IMAGE_REPOSITORY}"

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # The package's build runs the unit tests.
      - name: Build
        run: |
          docker build --file contrib/container/Containerfile --tag chartfs .
          docker build --file contrib/container/Containerfile \
            --target packages --output "$RUNNER_TEMP/files" .

      - name: Check that each runs, and has the tag's version
        run: |
          version=${GITHUB_REF_NAME#v}
          cd "$RUNNER_TEMP"
          tar -xf files/chartfs-*.tar.gz
          test "$(chartfs/bin/chartfs --version)" = "chartfs $version"
          test "$(docker run --rm chartfs --version)" = "chartfs $version"
          test "$(dpkg-deb --field files/chartfs_*.deb Version)" = "$version"
          mkdir images
          docker save --output images/image.tar chartfs

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            ${{ runner.temp }}/files
            ${{ runner.temp }}/images
          if-no-files-found: error
          retention-days: 1

  # Nothing is published unless every processor's build has passed.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: built

      - name: Publish the image
        env:
          REGISTRY_PASSWORD: ${{ secrets.IMAGE_REGISTRY_PASSWORD }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin \
            "$REGISTRY" <<<"$REGISTRY_PASSWORD"
          name=$IMAGE:${GITHUB_REF_NAME#v}
          images=()
          for folder in built/*; do
            image=$name-${folder##*/}
            docker load --input "$folder/images/image.tar"
            docker tag chartfs "$image"
            docker push "$image"
            images+=("$image")
          done
          docker buildx imagetools create --tag "$name" "${images[@]}"

      - name: Publish the tarballs and the packages
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mkdir release
          cp built/*/files/* release
          cd release
          sha256sum chartfs* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
