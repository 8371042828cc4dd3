# A GitHub Actions workflow for a checkout of detq. Copy it to .github/workflows/.
# Each change gets the same 2,000 seeds, and each night brings new ones.
name: simulate
on:
  push:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
permissions:
  contents: read
jobs:
  seeds:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: go install ./cmd/detq
      - if: github.event_name != 'schedule'
        run: detq sim run --seeds 1..2000 --shard ${{ matrix.shard }}/4 --junit sim.xml
      - if: github.event_name == 'schedule'
        run: detq sim run --for 45m --junit sim.xml
      - if: failure()
        name: Shrink the first failure
        run: |
          traces=(detq-traces/*.trace)
          detq sim shrink "${traces[0]}" -o detq-traces/small.trace
          detq sim view detq-traces/small.trace -o detq-traces/small.html
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: simulation-${{ matrix.shard }}
          path: |
            sim.xml
            detq-traces/
