# A workflow that renders every overlay, and keeps the charts between runs.
# Build the image from contrib/container/Containerfile, and add kustomize, helm
# and git to it. The stand-in needs neither /dev/fuse nor privileges.
name: render

on: [pull_request]

permissions:
  contents: read

jobs:
  render:
    runs-on: ubuntu-latest
    container: registry.example.com/chartfs-with-tools:0.1.0
    env:
      CHARTFS_CACHE: /tmp/chartfs
    steps:
      - uses: actions/checkout@v4

      - uses: actions/cache@v4
        with:
          path: /tmp/chartfs
          key: chartfs-${{ hashFiles('**/kustomization.yaml', '**/Chart.*') }}
          restore-keys: chartfs-

      - name: Fetch every chart, in parallel
        run: chartfs fetch .

      - name: Render
        run: |
          mkdir -p rendered
          find overlays -mindepth 1 -maxdepth 1 -type d -printf '%f\0' |
            xargs -0 -P 8 -I NAME kustomize build --enable-helm \
              --helm-command chartfs-helm -o rendered/NAME.yaml overlays/NAME

      - name: Trim the cache before it is saved
        run: chartfs gc
