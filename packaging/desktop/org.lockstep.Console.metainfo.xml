<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>org.lockstep.Console</id>
  <metadata_license>CC0-1.0</metadata_license>
  <name>Lockstep</name>
  <summary>Run a language model across the GPUs of several machines</summary>
  <description>
    <p>
      Lockstep starts a language model on your servers over SSH, and needs no installation there. Its console checks the
      hosts, plans the split, and shows each rank at work while you chat, answer a folder of prompts or serve an API.
    </p>
    <ul>
      <li>An answer has the same bits on any number of GPUs and hosts</li>
      <li>A hang is reported within seconds, with the rank that caused it</li>
      <li>The memory of each GPU is known before the launch</li>
    </ul>
  </description>
  <developer_name>The Lockstep developers</developer_name>
  <launchable type="desktop-id">org.lockstep.Console.desktop</launchable>
  <provides>
    <binary>lockstep</binary>
    <binary>lockstep-console</binary>
  </provides>
  <content_rating type="oars-1.1"/>
</component>
