import torch

from visionrig.models.edges import edge_histograms


def test_an_edge_counts_in_its_own_cells_and_direction_whatever_its_colours():
    image = torch.zeros(1, 3, 90, 90)
    image[..., 45:] = 1
    tinted = 2 - image * torch.tensor([3.0, 0, -1]).view(3, 1, 1)
    upright, recoloured, lying = edge_histograms(torch.cat([image, tinted, image.mT])).view(3, 8, 7, 7)
    assert upright.sum((1, 2)).argmax() == 0
    assert upright[0].argmax(1).tolist() == [3] * 7
    torch.testing.assert_close(recoloured[..., 3], upright[..., 3], atol=0.01, rtol=0)
    torch.testing.assert_close(lying[4], upright[0].T)
