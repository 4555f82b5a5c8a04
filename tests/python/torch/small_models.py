"""Public model code at small sizes. Each builder gives a model, and a function from it to a loss."""

import pytest
import torch

VOCABULARY = 67
WIDTHS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


def text(model_name, config_name, **config):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, config_name)(vocab_size=VOCABULARY, use_cache=False, **config)
    ids = torch.randint(3, VOCABULARY, (2, 8))
    return getattr(transformers, model_name)(config), lambda model: model(input_ids=ids, labels=ids).loss


def vision(build, size):
    model = build(pytest.importorskip("timm").models).to(memory_format=torch.channels_last)
    for module in model.modules():  # timm starts residual branches at zero, which hides their gradients
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.clamp_(min=0.2)
    images = torch.randn(4, 3, size, size).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(10, (4,))
    return model, lambda model: torch.nn.functional.cross_entropy(model(images), labels)


def gpt2(dropout=0.0, layers=1):
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"n_embd": 32, "n_layer": layers, "n_head": 2, "n_positions": 16}
    return text("GPT2LMHeadModel", "GPT2Config", bos_token_id=1, eos_token_id=2, **sizes, **rates)


def bert(dropout=0.0):
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return text("BertForMaskedLM", "BertConfig", max_position_embeddings=16, **WIDTHS, **rates)


def llama():
    return text("LlamaForCausalLM", "LlamaConfig", num_key_value_heads=1, **WIDTHS)


def qwen3():
    return text("Qwen3ForCausalLM", "Qwen3Config", num_key_value_heads=1, head_dim=16, **WIDTHS)


def t5(dropout=0.0):
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    return text(
        "T5ForConditionalGeneration", "T5Config", dropout_rate=dropout, decoder_start_token_id=0, **sizes
    )


def vit():
    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2}
    return vision(lambda models: models.VisionTransformer(num_classes=10, **sizes), 16)


def resnet():
    def build(models):
        model = models.ResNet(models.resnet.BasicBlock, (1, 1, 1, 1), channels=(8, 8, 8, 16), num_classes=10)
        model.layer2 = model.layer3 = torch.nn.Identity()
        return model

    return vision(build, 32)


def convnext():
    sizes = {"depths": (1, 0, 0, 1), "dims": (8, 8, 8, 16), "ls_init_value": 0.5}
    return vision(lambda models: models.ConvNeXt(num_classes=10, **sizes), 64)


MODELS = [gpt2, bert, llama, qwen3, t5, vit, resnet, convnext]
