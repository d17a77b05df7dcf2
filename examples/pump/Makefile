# Builds pump.elf with the Microkit SDK alone. CROSS is the prefix of an AArch64 GCC.
CROSS ?= aarch64-linux-gnu-
SDK := $(MICROKIT_SDK)/board/qemu_virt_aarch64/release

pump.elf: pump.c
	$(CROSS)gcc -O2 -ffreestanding -fno-pie -mstrict-align -Wall -Werror -I$(SDK)/include -c $< -o pump.o
	$(CROSS)ld -L$(SDK)/lib -Tmicrokit.ld -z noexecstack pump.o -lmicrokit -o $@
