# A workflow that renders every overlay, and keeps the charts between runs.
# The stand-in needs neither /dev/fuse nor privileges. Set two variables of the
# repository: CHARTFS_URL to a release's tarball, and CHARTFS_SHA256 to its
# checksum. The runner must have kustomize and helm.
name: render

on: [pull_request]

permissions:
  contents: read

jobs:
  render:
    runs-on: ubuntu-latest
    env:
      CHARTFS_CACHE: /tmp/chartfs
    steps:
      - uses: actions/checkout@v4

      - name: Install chartfs
        env:
          CHARTFS_URL: ${{ vars.CHARTFS_URL }}
          CHARTFS_SHA256: ${{ vars.CHARTFS_SHA256 }}
        run: |
          cd "$RUNNER_TEMP"
          curl --fail --silent --show-error --location \
            --output chartfs.tar.gz "$CHARTFS_URL"
          echo "$CHARTFS_SHA256  chartfs.tar.gz" | sha256sum --check
          tar -xf chartfs.tar.gz
          echo "$PWD/chartfs/bin" >>"$GITHUB_PATH"

      # Commit what "chartfs lock" writes, or leave this step out.
      - name: Check that every chart is locked
        run: chartfs lock --check

      - uses: actions/cache@v4
        with:
          path: /tmp/chartfs
          key: chartfs-${{ hashFiles('chartfs.lock', '**/kustomization.yaml', '**/Chart.*') }}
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
