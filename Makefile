# Each target is a job of the program in xtask/. docs/reference/images.md describes the variables.

JOBS := demo            # Boot seL4, and catch a hijacked domain, a changed byte and malware that moves.
JOBS += update-demo     # Heal an infection, keep a good update and roll a bad one back, under U-Boot.
JOBS += vault-demo      # A workload signs, is infected, and is then refused by the vault.
JOBS += tee-demo        # Linux beside seL4 on RISC-V uses keys in the vault, through PKCS 11.
JOBS += redundancy-demo # One flipped bit makes a gateway leak; two copies stop, and three serve on.
JOBS += fleet-demo      # Watch a fleet and serve its page, for DURATION seconds. Try DB=postgres.

JOBS += image           # Build the image for BOARD.
JOBS += run             # Build the image, and boot it in QEMU.
JOBS += self-test       # Build an image that tries each device of BOARD, and says what to check.
JOBS += dist            # Pack the kit that `hydra-image integrate` needs.
JOBS += domains         # Build only the protection domains.
JOBS += linux           # Build the Linux that runs beside seL4, in build/linux.
JOBS += system          # Write system.xml again, after a change to a domain.toml.
JOBS += tools           # Build all of the host's programs.
JOBS += clean           # Remove what was built, but keep keys and boot counters.

JOBS += test            # Run the lints and all tests. ONLY chooses tests by words in their names.
JOBS += test-board      # Run only the seL4 tests, on the architecture of BOARD.
JOBS += check           # Run the lints, and the quick tests that need only cargo.
JOBS += lint            # Run only the lints.
JOBS += soak            # Run the long tests.
JOBS += fuzz            # Run libFuzzer on each of TARGETS, for DURATION seconds.
JOBS += checkers        # Install the third-party libraries and linters that the tests use.

JOBS += bench           # Count instructions on seL4 in QEMU, into build/bench.
JOBS += update-bench    # Measure what an update moves, and a roll-out to 1,000 simulated devices.
JOBS += tee-bench       # Measure the vault from Linux, beside SoftHSM.
JOBS += fleet-bench     # Measure the watcher with 10,000 and 100,000 simulated devices.

.PHONY: $(JOBS)
.NOTPARALLEL:
# Some jobs run make in an example's folder, which must not inherit this command line.
unexport MAKEFLAGS

$(JOBS):
	@cargo xtask $@
