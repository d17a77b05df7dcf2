# make demo         boot, attest, tamper, and catch malware that moves
# make update-demo  heal an infection, keep a good update and roll a bad one back, under U-Boot
# make update-bench what an update moves, its rate on a bad link, and a roll-out to 1,000 simulated devices
# make vault-demo   a workload signs, OpenSSL verifies, the workload is infected, and the vault refuses
# make tee-demo     Linux beside seL4 on RISC-V uses keys in the vault, through PKCS #11
# make tee-bench    what that costs Linux, beside SoftHSM
# make redundancy-demo  one flipped bit makes a gateway leak; two copies stop, and three serve on
# make linux        build that Linux's side, in build/linux
# make fleet-demo   watch simulated devices and a real one, and serve their page for DURATION seconds; try DB=postgres
# make fleet-bench  what watching 10,000 and 100,000 simulated devices costs, on SQLite and on PostgreSQL
# make test         format, lints, and the unit, simulator and seL4 tests
# make test-board   only the seL4 tests, on the architecture of BOARD
# make check        format, lints, and the tests that take seconds and need only cargo
# make checkers     install the libraries and linters that some of those need, from PyPI, crates.io, Go and npm
# make run          build the image and boot it in QEMU
# make image        build the image
# make system       write system.xml again, after a change to a domain.toml in pds
# make dist         pack the kit that `hydra-image integrate` needs
# make bench        instruction counts on seL4 in QEMU, as CSV and plots in build/bench
# make soak         the long runs: floods, 10,000 attestations, and deeper searches of the protocol and the fleet
# make fuzz         libFuzzer on each of TARGETS, for DURATION seconds
# make clean        remove what was built, but keep keys and boot counters
#
# docs/reference/images.md describes the variables.
BOARD ?= qemu_virt_aarch64
CONFIG ?= release
SYSTEM ?= system.xml
PORT ?= 7878
ADDRESS ?= 127.0.0.1:$(PORT)
BUILD ?= build/$(BOARD)
BENCH := build/bench$(if $(filter qemu_virt_aarch64,$(BOARD)),,/$(BOARD))
DURATION ?= 300
DB ?= sqlite
# `make test` runs the seL4 tests with these in their names on a second architecture, and `make soak` all.
export SECOND_BOARD := qemu_virt_riscv64
export SECOND_TESTS := attestation::each_mac boot::a_request a_thousand_crashes races::with_small_pages tracking:: vault::aws_lc_agrees_with_each vault::a_key three_copies_mask the_guide on_riscv64
# Likewise the fleet's tests on PostgreSQL.
POSTGRES_TESTS := actions:: commands:: encryption:: enrolment:: own_bytes:: restore:: secrets:: storage:: web:: \
	recovery::each_command rollouts::a_good rollouts::it_survives
TARGETS ?= requests replies rings vault token records reference text image elf description
export PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
export CHECKERS ?= $(HOME)/.cache/hydra/checkers
export POSTGRES_BIN ?= $(lastword $(dir $(realpath $(shell command -v initdb))) $(wildcard /usr/lib/postgresql/*/bin))

ifeq ($(wildcard board/$(BOARD)/board.toml),)
$(error BOARD=$(BOARD) is unknown; the boards are: $(patsubst board/%/board.toml,%,$(wildcard board/*/board.toml)))
endif

# An SDK that the user names is used or reported, and never replaced by a download.
export SDK_CACHE := $(HOME)/.cache/hydra/microkit-sdk-2.3.0
override MICROKIT_SDK := $(or $(patsubst ~/%,$(HOME)/%,$(MICROKIT_SDK)),$(SDK_CACHE))
setting = $(shell sed -n 's/^ *$1 *= *"\([^"]*\)".*/\1/p' board/$(BOARD)/board.toml)
export MICROKIT_BOARD := $(call setting,microkit_board)
export FAMILY := $(call setting,family)
export EXTENSIONS := $(shell sed -n '/^ *extensions *=/{s/.*\[//;s/\].*//;s/[",]/ /g;p;}' board/$(BOARD)/board.toml)
export ARCHITECTURE := $(or $(call setting,architecture),aarch64)
include board/$(ARCHITECTURE).mk
export VIRT := qemu_virt_$(ARCHITECTURE)
export MICROKIT_SDK BOARD CONFIG
export MICROKIT_EXAMPLES ?= $(MICROKIT_SDK)/example

MAKEFLAGS += --no-print-directory
CARGO_RUN := cargo run --quiet --release --locked
TOOLS := $(or $(CARGO_TARGET_DIR),target)/release
CARGO_TEST := cargo test --release --locked
IGNORED := -- --ignored $(addprefix --skip ,$(SKIP) $(FOREIGN_TESTS))
SEL4_TEST := $(CARGO_TEST) --workspace --test sel4 $(IGNORED)
ON_POSTGRES := HYDRA_TEST_STORE=postgres $(CARGO_TEST) --workspace --test fleet -- --skip sqlite --skip postgres
test-programs = $(MAKE) programs BOARD=$1 CONFIG=$2 BUILD=build/test/$1/$2 EXTRA=$3 $4 && \
	BOARD=$1 CONFIG=$2 scripts/pack-kit.sh build/test/$1/$2 build/test/kit
# A make for another board must not inherit what board/*.mk has set for this one.
OTHER_MAKE := env -u CROSS -u U_BOOT $(MAKE)
CLIPPY := cargo clippy --quiet --release --locked --workspace
NODE_TOOLS := $(CHECKERS)/node_modules/.bin
PAGE_SCRIPT := verifier/fleet/src/web/desk.js
RUSTDOC := RUSTDOCFLAGS="-D warnings" cargo doc --quiet --release --locked --workspace --no-deps --document-private-items

define HINT
In another terminal, type:
  cargo run --release -- attest --device $(BUILD)/device.toml
To stop QEMU, press Ctrl-A and then X.
endef
export HINT

.PHONY: demo test run image dist bench clean lint programs demo-sel4 demo-simulator test-sel4 test-simulator
.PHONY: redundancy-demo tee-demo tee-bench linux vault-demo update-demo update-bench can-run domains lint-target test-board sel4-suite
.PHONY: host-suite early-domains early-linux
.PHONY: check checkers system soak fuzz tools fleet-demo fleet-bench fleet-demo-sel4 fleet-demo-simulator
.NOTPARALLEL:

demo fleet-demo test:
	+@scripts/sel4-or-simulator.sh $@

run:
	$(if $(wildcard board/$(BOARD)/qemu.sh),,$(error QEMU has no model of $(BOARD); docs/guides/boards.md says how to boot it))
	@scripts/setup.sh run >&2
ifdef CARD
	COUNTER="$(CARD)" FIRMWARE="$(STOCK_U_BOOT)" IDENTITY= board/$(BOARD)/qemu.sh none $(PORT) $(QEMU_ARGS)
else
	@$(MAKE) image
	COUNTER="$(BUILD)/counter.img" board/$(BOARD)/qemu.sh "$(BUILD)/loader.img" $(PORT) $(QEMU_ARGS)
endif

image: programs
	@$(CARGO_RUN) -p hydra-image -- build --system "$(SYSTEM)" --board board/$(BOARD) \
		--config "$(CONFIG)" --search-path "$(BUILD)" --out "$(BUILD)" \
		--address "$(ADDRESS)" $(if $(wildcard board/$(BOARD)/qemu.sh),--hint "$$HINT") \
		$(if $(PROFILE),--profile "$(PROFILE)") $(if $(RECOVERY),--recovery "$(RECOVERY)") \
		$(if $(VAULT),--vault "$(VAULT)") $(if $(IP),--ip "$(IP)") $(if $(GATEWAY),--gateway "$(GATEWAY)")

system:
	@$(CARGO_RUN) -p hydra-image -- describe >system.xml.new && mv system.xml.new system.xml

dist: programs
	@scripts/pack-kit.sh "$(BUILD)" build/hydra-kit
	tar -czf build/hydra-kit.tar.gz -C build hydra-kit

# The domains' ELF files and the workload's data.
programs: domains
	@$(CARGO_RUN) -p hydra-control -- "$(BUILD)"

domains:
	@scripts/setup.sh image >&2
	@scripts/build-domains.sh "$(BUILD)" $(EXTRA)

bench:
	@scripts/setup.sh run >&2
	@$(MAKE) programs BUILD=$(BENCH) EXTRA=bench
	@scripts/pack-kit.sh $(BENCH) $(BENCH)/kit
	@$(MAKE) tools
	@$(TOOLS)/hydra-bench $(BENCH)

fleet-bench: tools
	@$(TOOLS)/hydra-fleet-bench $(ONLY)

update-demo vault-demo: can-run tools
	@$(MAKE) programs BUILD=build/demo EXTRA=hostile
	@$(TOOLS)/hydra-demo $(@:-demo=) build/demo

redundancy-demo: can-run tools
	@$(MAKE) programs BUILD=build/demo
	@scripts/pack-kit.sh build/demo build/demo/kit
	@$(TOOLS)/hydra-demo redundancy build/demo

tee-demo tee-bench: tools
	@$(OTHER_MAKE) BOARD=$(SECOND_BOARD) can-run programs BUILD=build/tee
	@BOARD=$(SECOND_BOARD) scripts/pack-kit.sh build/tee build/tee/kit
	@scripts/build-linux.sh build/tee/linux $(if $(filter tee-bench,$@),tests)
	@$(TOOLS)/$(if $(filter tee-bench,$@),hydra-tee-bench,hydra-demo tee) build/tee

linux:
	@scripts/build-linux.sh build/linux

update-bench: can-run tools
	@$(MAKE) programs BUILD=$(BENCH)
	@$(TOOLS)/hydra-update-bench $(BENCH)

soak: export HYDRA_SOAK = 1
soak: tools
	@scripts/setup.sh run >&2
	@$(call test-programs,$(VIRT),release,hostile)
	@$(call test-programs,$(VIRT),smp-release,hostile)
	@$(call test-programs,imx8mp_evk,release)
	$(SEL4_TEST) --nocapture --test-threads 1 load:: no_flip_in_a_copy whenever_qemu_is_killed slowly \
		races:: without_end_from under_locks
	$(CARGO_TEST) --workspace --test protocol_model -- --nocapture
	$(CARGO_TEST) --workspace --test recovery card_errors::
	$(CARGO_TEST) --workspace --lib fleet::simulation
	$(CARGO_TEST) --workspace --test fleet -- --ignored --nocapture chaos::
	$(ON_POSTGRES)
	@$(OTHER_MAKE) test-board BOARD=$(SECOND_BOARD)
	@$(OTHER_MAKE) test-board BOARD=$(SECOND_BOARD) ONLY=slowly_logs_in

fuzz:
	$(if $(filter image elf description,$(TARGETS)),@$(call test-programs,$(VIRT),release))
	@scripts/fuzz.sh $(DURATION) $(TARGETS)

# The host's programs. Built together, they share their dependencies.
tools:
	@cargo build --release --locked --workspace

clean:
	rm -rf target pds/target
	[ ! -d build ] || find build -type f ! -name '*.key' ! -name counter.img -delete

lint:
	cargo fmt --all --check
	cd pds && cargo fmt --all --check
	$(CLIPPY) --all-targets --features hydra-fuzz/engine -- -D warnings
	$(RUSTDOC) --lib
	@$(MAKE) lint-target
	@$(OTHER_MAKE) lint-target BOARD=$(SECOND_BOARD)
	@if command -v shellcheck >/dev/null; then set -x; shellcheck -x .ci/run scripts/*.sh board/*/*.sh linux/guest/init linux/guest/tls-example; fi
	@if command -v go >/dev/null && [ -x "$(CHECKERS)/ear" ]; then set -ex; cd tests/checkers/ear; \
		test -z "$$(gofmt -l .)"; go vet .; fi
	@if [ -x "$(NODE_TOOLS)/tsc" ]; then set -ex; cp tests/checkers/eslint.config.mjs "$(CHECKERS)"; \
		"$(NODE_TOOLS)/eslint" --config "$(CHECKERS)/eslint.config.mjs" --max-warnings 0 $(PAGE_SCRIPT); \
		"$(NODE_TOOLS)/tsc" --noEmit --allowJs --checkJs --strict --target es2022 --moduleDetection force $(PAGE_SCRIPT); fi

# The vault goes alone, or the crates that it shares with the others would want its allocator there too.
lint-target:
	@if scripts/setup.sh target >/dev/null; then set -ex; export CARGO_BUILD_TARGET=$(RUST_TARGET); \
		for extension in $(LINTED_EXTENSIONS); do \
		cargo clippy --quiet --locked --no-deps -p hydra-mac -- -Ctarget-feature=+$$extension -D warnings; done; \
		cd pds; for family in $(FAMILIES); do $(CLIPPY) --exclude vault --features hydra-drivers/$$family -- -D warnings; done; \
		$(CLIPPY:--workspace=--package vault) -- -D warnings; \
		$(RUSTDOC) --features hydra-drivers/$(firstword $(FAMILIES)); fi

checkers:
	@scripts/install-checkers.sh

# The locks' model checker takes minutes, and is left to `make test`.
check: lint
	$(CARGO_TEST) --quiet --workspace -- --skip exhaustive::

demo-sel4:
	@$(MAKE) image BUILD=build/demo EXTRA=hostile
	@cargo run --release --locked -p hydra-demo -- sel4 build/demo

demo-simulator:
	@cargo run --release --locked -p hydra-demo --no-default-features -- simulator build/demo-simulator

fleet-demo-sel4: tools
	@$(MAKE) image BUILD=build/demo
	@$(TOOLS)/hydra-fleet-demo $(DB) $(DURATION) build/fleet-demo build/demo

fleet-demo-simulator: tools
	@$(TOOLS)/hydra-fleet-demo $(DB) $(DURATION) build/fleet-demo

# A test that needs more than cargo is marked #[ignore], so it never counts as passed unless it ran.
test-simulator: lint host-suite

host-suite:
	$(CARGO_TEST) --workspace
	$(CARGO_TEST) --workspace --test fleet --test first_release --test module $(IGNORED)
ifeq ($(filter postgres,$(SKIP)),)
	$(ON_POSTGRES) $(POSTGRES_TESTS)
endif
	$(if $(HYDRA_VECTORS),$(CARGO_TEST) --workspace --test vectors -- --ignored)

# Tests often wait, so what later ones need is built meanwhile, in the time that they leave.
test-sel4: lint
	@nice -n 19 $(MAKE) early-domains & $(MAKE) host-suite && wait $$!
	@$(MAKE) sel4-suite $(if $(filter-out $(SECOND_BOARD),$(VIRT)),MEANWHILE=early-linux)

# Where the second board cannot be built, its own tests say so later.
early-domains:
	@$(MAKE) domains BUILD=build/test/$(VIRT)/release BOARD=$(VIRT) CONFIG=release EXTRA=hostile
	-@$(OTHER_MAKE) domains BUILD=build/test/$(SECOND_BOARD)/release BOARD=$(SECOND_BOARD) CONFIG=release EXTRA=hostile 2>/dev/null

early-linux:
	-@scripts/build-linux.sh build/test/linux tests >/dev/null 2>&1

can-run:
	@scripts/setup.sh run >&2

test-board: can-run
	@$(CARGO_TEST) --quiet --workspace --no-run
	@$(MAKE) sel4-suite SKIP="$$(scripts/untestable.sh sel4 | cut -d' ' -f1 | tr '\n' ' ')"
	@scripts/untestable.sh sel4 | sed 's/^\([^ ]*\) /NOT RUN on $(VIRT): the tests with \1 in their names: /'

# A guest with four cores crawls if it shares the host, so those tests run alone.
sel4-suite:
	@$(call test-programs,$(VIRT),release,hostile)
ifneq ($(ONLY),$(SECOND_TESTS))
	@$(call test-programs,$(VIRT),smp-release,hostile)
ifeq ($(filter sdk_example,$(SKIP)),)
	@$(call test-programs,$(VIRT),debug)
endif
endif
ifeq ($(filter boards,$(SKIP)),)
	@$(foreach board,$(TESTED_BOARDS),$(call test-programs,$(firstword $(subst :, ,$(board))),release,$(word 2,$(subst :, ,$(board))),$(TESTED_BOARDS_SETTINGS)) &&) true
endif
ifeq ($(VIRT)$(filter beside_linux,$(SKIP)),$(SECOND_BOARD))
	@scripts/build-linux.sh build/test/linux tests
endif
ifndef ONLY
	$(CARGO_TEST) --workspace --lib --test seeded $(IGNORED)
	$(if $(MEANWHILE),nice -n 19 $(MAKE) $(MEANWHILE) & )$(SEL4_TEST) --skip another_core --skip slowly && wait
	$(SEL4_TEST) --test-threads 1 another_core
else ifeq ($(ONLY),$(SECOND_TESTS))
	$(CARGO_TEST) --workspace --lib $(IGNORED) on_riscv64
	$(SEL4_TEST) --skip another_core --skip slowly $(ONLY)
else
	$(SEL4_TEST) --test-threads 1 $(ONLY)
endif
