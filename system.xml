<?xml version="1.0" encoding="UTF-8"?>
<!--
  All authority in the system: who maps what, and who can reach whom.

  This is a Microkit system description plus the hydra: elements and attributes of docs/images.md.
  Channel ids match the constants at the top of each domain's source.

  Every domain above attest that untrusted input can drive has a budget. The three add up to 75%,
  so attest keeps over a fifth of the core whatever they do. The timer is trusted because it has
  no budget, and the driver because it can do DMA. `hydra-image audit` checks all this.
-->
<system xmlns:hydra="urn:hydra:system:1">

  <!-- The workload's data. -->
  <memory_region name="config" page_size="0x1000" prefill_path="config.bin"/>
  <memory_region name="tables" page_size="0x1000" prefill_path="tables.bin"/>

  <!-- Read-only at run time. The first two come from the device's identity, the rest from hydra-image. -->
  <memory_region name="secret"      hydra:fill="secret"/>
  <memory_region name="network"     hydra:fill="network"/>
  <memory_region name="targets"     hydra:fill="targets"/>
  <memory_region name="supervision" hydra:fill="supervision"/>
  <memory_region name="hardware"    hydra:fill="hardware"/>
  <memory_region name="labels"      hydra:fill="labels"/>

  <!-- Where the copy mechanisms save pages. When it is full, writers wait. -->
  <memory_region name="snapshot" size="0xc0_0000"/>

  <!-- Rings, each between two domains. -->
  <memory_region name="received" size="0x1_0000"/>
  <memory_region name="to_send"  size="0x1_0000"/>
  <memory_region name="requests" size="0x8000"/>
  <memory_region name="replies"  size="0x8000"/>
  <memory_region name="fault_handler_events" size="0x1000"/>
  <memory_region name="driver_events"        size="0x1000"/>
  <memory_region name="net_events"           size="0x1000"/>
  <memory_region name="attest_events"        size="0x1000"/>

  <protection_domain name="fault-handler" priority="250" stack_size="0x8000" hydra:on_locked_write="stall">
    <program_image path="fault-handler.elf"/>
    <map mr="supervision"          vaddr="0x1000_0000" perms="r"  hydra:as="supervision"/>
    <map mr="fault_handler_events" vaddr="0x1010_0000" perms="rw" hydra:as="events"/>
    <map mr="snapshot"             vaddr="0x2000_0000" perms="rw" hydra:as="snapshot"/>

    <protection_domain name="workload" id="0" priority="200" budget="400" period="1000">
      <program_image path="workload.elf"/>
      <map mr="config" vaddr="0x1000_0000" perms="rw" hydra:as="config"/>
      <map mr="tables" vaddr="0x2000_0000" perms="rw" hydra:as="tables"/>
      <hydra:attestable name="code"   elf="code"/>
      <hydra:attestable name="config" mr="config"/>
      <hydra:attestable name="tables" mr="tables"/>
      <hydra:restart/>
    </protection_domain>

    <protection_domain name="net" id="1" priority="140" budget="2000" period="10000" stack_size="0x1_0000">
      <program_image path="net.elf"/>
      <map mr="network"    vaddr="0x1000_0000" perms="r"  hydra:as="network"/>
      <map mr="net_events" vaddr="0x1010_0000" perms="rw" hydra:as="events"/>
      <map mr="received"   vaddr="0x1020_0000" perms="rw" hydra:as="received"/>
      <map mr="to_send"    vaddr="0x1030_0000" perms="rw" hydra:as="to_send"/>
      <map mr="requests"   vaddr="0x1040_0000" perms="rw" hydra:as="requests"/>
      <map mr="replies"    vaddr="0x1050_0000" perms="rw" hydra:as="replies"/>
      <hydra:restart/>
    </protection_domain>
  </protection_domain>

  <protection_domain name="timer" priority="240" hydra:trusted="true">
    <program_image path="timer.elf"/>
    <hydra:device name="timer"    vaddr="0x0800_0000" irq_id="0"/>
    <hydra:device name="watchdog" vaddr="0x0810_0000" optional="true"/>
  </protection_domain>

  <protection_domain name="driver" priority="150" budget="1500" period="10000" stack_size="0x8000" hydra:trusted="true">
    <program_image path="driver.elf"/>
    <hydra:device name="nic"         vaddr="0x0800_0000" irq_id="8"/>
    <hydra:device name="disk"        vaddr="0x0810_0000" optional="true"/>
    <hydra:device name="rng"         vaddr="0x0820_0000" optional="true"/>
    <hydra:device name="dma"         vaddr="0x0830_0000"/>
    <hydra:device name="descriptors" vaddr="0x0840_0000" optional="true"/>
    <map mr="hardware"      vaddr="0x0f00_0000" perms="r"  hydra:as="hardware"/>
    <map mr="network"       vaddr="0x1000_0000" perms="r"  hydra:as="network"/>
    <map mr="driver_events" vaddr="0x1010_0000" perms="rw" hydra:as="events"/>
    <map mr="received"      vaddr="0x1020_0000" perms="rw" hydra:as="received"/>
    <map mr="to_send"       vaddr="0x1030_0000" perms="rw" hydra:as="to_send"/>
  </protection_domain>

  <!-- Its budget limits nothing. A long period only spares it the kernel's time slices. -->
  <protection_domain name="attest" priority="100" budget="1000000" period="1000000" stack_size="0x2_0000">
    <program_image path="attest.elf"/>
    <map mr="secret"        vaddr="0x1000_0000" perms="r"  hydra:as="secret"/>
    <map mr="targets"       vaddr="0x1010_0000" perms="r"  hydra:as="targets"/>
    <map mr="attest_events" vaddr="0x1020_0000" perms="rw" hydra:as="events"/>
    <map mr="requests"      vaddr="0x1030_0000" perms="rw" hydra:as="requests"/>
    <map mr="replies"       vaddr="0x1040_0000" perms="rw" hydra:as="replies"/>
    <map mr="snapshot"      vaddr="0x2000_0000" perms="r"  hydra:as="snapshot"/>
  </protection_domain>

  <protection_domain name="console" priority="10">
    <program_image path="console.elf"/>
    <hydra:device name="uart" vaddr="0x0800_0000"/>
    <map mr="network"              vaddr="0x0f00_0000" perms="r"  hydra:as="network"/>
    <map mr="labels"               vaddr="0x1000_0000" perms="r"  hydra:as="labels"/>
    <map mr="fault_handler_events" vaddr="0x1010_0000" perms="rw" hydra:as="fault_handler_events"/>
    <map mr="driver_events"        vaddr="0x1020_0000" perms="rw" hydra:as="driver_events"/>
    <map mr="net_events"           vaddr="0x1030_0000" perms="rw" hydra:as="net_events"/>
    <map mr="attest_events"        vaddr="0x1040_0000" perms="rw" hydra:as="attest_events"/>
  </protection_domain>

  <!-- The path of a request. Net notifies attest and never calls it. -->
  <channel><end pd="driver" id="1"/><end pd="net" id="0"/></channel>
  <channel><end pd="net" id="1"/><end pd="attest" id="0"/></channel>

  <!-- Attest calls only trusted domains: for locks and the crash record, and once for the boot id. -->
  <channel><end pd="attest" id="1" pp="true" notify="false"/><end pd="fault-handler" id="0" notify="false"/></channel>
  <channel><end pd="attest" id="2" pp="true" notify="false"/><end pd="driver" id="2" notify="false"/></channel>

  <!-- Ticks. -->
  <channel><end pd="timer" id="1"/><end pd="workload" id="0" notify="false"/></channel>
  <channel><end pd="timer" id="2"/><end pd="net" id="2" notify="false"/></channel>
  <channel><end pd="timer" id="3"/><end pd="fault-handler" id="1"/></channel>
  <channel><end pd="timer" id="4"/><end pd="driver" id="0" notify="false"/></channel>

  <!-- Events for the console. -->
  <channel><end pd="fault-handler" id="2"/><end pd="console" id="0" notify="false"/></channel>
  <channel><end pd="driver" id="3"/><end pd="console" id="1" notify="false"/></channel>
  <channel><end pd="net" id="3"/><end pd="console" id="2" notify="false"/></channel>
  <channel><end pd="attest" id="3"/><end pd="console" id="3" notify="false"/></channel>
</system>
