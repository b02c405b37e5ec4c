title: spot-expander reader
description: Reads managed instance groups, their templates and their errors.
stage: GA
includedPermissions:
  - compute.instanceGroupManagers.get
  - compute.instanceGroupManagers.list
  - compute.instanceTemplates.get
  - compute.machineTypes.get
