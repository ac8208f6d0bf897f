"""`register` only adds choices to ESPnet."""

import runpy
import sys

from espnet2.tasks import abs_task, asr
from espnet2.train.class_choices import ClassChoices

from espnet_plugins import register


def list_choices(namespace):
    """Map the table and the name of each choice in a task module to its class."""
    tables = {
        table_name: table.classes if isinstance(table, ClassChoices) else table
        for table_name, table in namespace.items()
        if isinstance(table, ClassChoices) or table_name.endswith("_classes")
    }
    return {(name, key): value for name, table in tables.items() for key, value in table.items()}


def list_espnet_attributes():
    modules = {name: module for name, module in sys.modules.items() if name.startswith("espnet2.")}
    return {(name, key): value for name in modules for key, value in vars(modules[name]).items()}


def test_register_changes_no_choice_or_attribute_of_espnet():
    attributes = list_espnet_attributes()
    register()
    current_attributes = list_espnet_attributes()
    assert [key for key, value in attributes.items() if current_attributes[key] is not value] == []

    # Running a module's file again gives its original tables, even if another test has registered.
    asr_choices = list_choices(runpy.run_path(asr.__file__))
    assert ("encoder_choices", "conformer") in asr_choices
    assert asr_choices.items() < list_choices(vars(asr)).items()
    assert list_choices(runpy.run_path(abs_task.__file__)) == list_choices(vars(abs_task))
